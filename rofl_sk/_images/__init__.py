"""Pictures, for every subpackage: their files, their checks and their colours."""
