"""Models that need no server: `sim`, functions, commands, and the stand-in of a dry run."""
