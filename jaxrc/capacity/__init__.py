"""What a reservoir can compute, and what that predicts about tasks."""
