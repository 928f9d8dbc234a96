"""The desktop application. Widgets only show state and start jobs; the work is in models and workflows."""
