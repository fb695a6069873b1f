"""How HTTP responses word an `Option`. Job processes import this module, so it stays small."""

from urllib.parse import quote

from overflight.errors import Option


def format_query_option(option: Option) -> str:
    """Return `option` as a query parameter, such as `?column=fuel_kg=Fuel:lb`."""
    if not option.value:
        return f"`{option.name}`"
    return f"?{option.name}={quote(option.value, safe='=:,/|()[]')}"


def format_form_option(option: Option) -> str:
    """Return `option` as the console's forms label it."""
    label = f'the option "{option.name.replace("_", " ").capitalize()}"'
    return f"{label} with {option.value}" if option.value else label
