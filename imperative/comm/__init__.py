"""Exchanging values between the processes of a job. Internal: `distributed` is public."""
