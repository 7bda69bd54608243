"""What a run leaves on disk and shows: folder, checkpoints, metrics, validation, video and policy."""
