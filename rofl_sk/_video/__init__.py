"""Video, for every subpackage: its files, its frames and their times."""
