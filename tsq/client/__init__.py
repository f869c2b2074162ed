"""Does the work of `Queue`'s methods. Changes go through the daemon; reads do not."""
