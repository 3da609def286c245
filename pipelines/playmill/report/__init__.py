"""One HTML file that shows a dataset and what is wrong with it, and works offline."""
