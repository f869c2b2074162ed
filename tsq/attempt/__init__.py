"""An attempt's directory. Only this package knows the names and formats of the files in it."""
