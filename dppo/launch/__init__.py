"""A command's processes: starts the ranks, joins them into a job, and ends them."""
