"""The fuel commands and routes besides prediction."""
