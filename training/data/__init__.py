"""Lists and splits the images of a data folder, for any task."""
