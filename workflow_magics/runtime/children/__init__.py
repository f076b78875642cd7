"""One child, from the queue to its end."""
