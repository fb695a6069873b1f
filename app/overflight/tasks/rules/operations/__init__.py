"""The commands and routes that list the rules, show the network and rank aircraft types."""
