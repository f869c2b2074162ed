"""The job directory: the only code that knows its file names and formats."""
