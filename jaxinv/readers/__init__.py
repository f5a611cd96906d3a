"""Users' images, scans and PSFs, from their files."""
