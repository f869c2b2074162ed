"""The Python API. Changes go through the daemon; reads do not."""
