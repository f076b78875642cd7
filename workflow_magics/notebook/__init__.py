"""The notebook door: magics, the bridge to the kernel, and the live view."""
