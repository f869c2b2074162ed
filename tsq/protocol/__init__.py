"""What a client may ask of the daemon, and how.

It is private: a client and a daemon talk only if they are of the same version.
"""
