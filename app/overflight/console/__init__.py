"""The console: static pages that call the public API, and the routes that serve them."""
