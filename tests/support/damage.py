"""What failing disks and interrupted copies do to files."""


def punch_hole(path, size=4096, at=0.5):
    """Overwrite `size` bytes with zeros, from that share of the way into the file."""
    with path.open("r+b") as file:
        length = path.stat().st_size
        file.seek(start := int(at * length))
        file.write(bytes(min(size, length - start)))
