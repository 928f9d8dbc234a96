"""One driver for GenICam cameras, over two thin transports: PySpin and Aravis."""
