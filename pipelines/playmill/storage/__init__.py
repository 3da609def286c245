"""The store on disk: its layout, its locks and its files of frames."""
