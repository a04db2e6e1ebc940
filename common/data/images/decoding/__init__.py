"""What `decode.py` needs for the files that Pillow alone refuses or misreads."""
