"""Where a coding agent works: the folder's content, its worktree and patch, and what is cleared away afterwards."""
