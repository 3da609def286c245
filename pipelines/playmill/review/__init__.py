"""The review page, the HTML report, and the pictures that Dagster's UI and the previews show."""
