"""The methods that a caller on another machine needs, since it cannot see this one for itself."""
