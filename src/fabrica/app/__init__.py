"""What the front ends share. Nothing here uses a terminal."""
