"""Generated scenes, and the loop that trains every network on them."""
