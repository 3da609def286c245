"""The decisions that people make about recordings: cuts, labels, dismissed findings and notes.

A cut gets from the edits file into a version in three steps:

1. `file` reads it, as a recording's path and some rows.
2. `placing` finds where those steps are now, since the recording may have been renamed, trimmed or extended.
3. `placed` puts the result in a table of ranges. The merge leaves those rows out, and the manifest lists them.

A label goes the same way, and `labels` checks the columns that it sets.
`changing` writes the file for the review page, and `news` warns of edits that are lost or have moved.
The other modules are helpers of `placing`.
"""
