"""Opens each kind of file as named arrays, called members. The package `layout` decides what the arrays mean."""
