"""What a workspace's members share besides their searches: issues, tasks, files and notifications."""
