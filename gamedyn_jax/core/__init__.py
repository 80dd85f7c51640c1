"""What both models need and that knows neither."""
