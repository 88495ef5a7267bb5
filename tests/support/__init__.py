"""What test modules share, since none of them may import another."""
