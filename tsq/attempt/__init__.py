"""An attempt's directory. Its files are stored data, whose names and formats stay as they are."""
