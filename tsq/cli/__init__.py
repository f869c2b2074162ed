"""The tsq command, thin over the client."""
