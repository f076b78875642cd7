"""One child, from the queue to its end, and what decides whether a call needs one."""
