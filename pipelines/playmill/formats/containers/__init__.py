"""Each kind of file as named arrays. What the arrays mean is for `layout` to say."""
