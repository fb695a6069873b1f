"""Fuel factors of aircraft types, and substitutes for the types that OpenAP lacks.

A factor is a type's airborne fuel divided by that of its simulated missions. All are fitted, and
the default is 1. `python -m benchmarks.fuel_types` compares the result with three other models.
"""

# To the flights of 2017 that Brazilian airlines reported to ANAC. Close relatives share a factor.
MEASURED_FACTORS = {
    "A318": 1.13, "A319": 1.13, "A320": 1.07, "A321": 1.03, "A19N": 1.07, "A20N": 1.07,
    "B737": 0.97, "B738": 0.97, "B739": 0.97, "E190": 1.26, "E195": 1.26,
}  # fmt: skip
# To OpenAP's own cruise fuel flows for the E170 and the E75L.
REGIONAL_FACTORS = dict.fromkeys(("CRJ9", "E135", "E145", "E170", "E75L", "E75S"), 1.2)
# To the same missions flown with the model of Poll and Schumann, "An Estimation Method for the Fuel
# Burn and Other Performance Characteristics of Civil Transport Aircraft" (2021), in pycontrails
# 0.63. Narrow-bodies have 4 % added, by which the measured ones exceed that model.
MODELLED_FACTORS = {
    "A21N": 0.96, "A306": 1.10, "A310": 1.01, "A330": 0.88, "A332": 0.92, "A333": 0.88,
    "A338": 0.76, "A339": 0.76, "A342": 0.96, "A343": 0.96, "A345": 0.98, "A346": 0.96,
    "A359": 0.89, "A35K": 0.91, "A388": 0.95, "B37M": 1.05, "B38M": 1.02, "B39M": 1.00,
    "B3XM": 0.99, "B712": 1.04, "B733": 1.16, "B734": 1.15, "B735": 1.19, "B736": 1.04,
    "B742": 1.12, "B744": 1.00, "B748": 0.91, "B752": 1.00, "B753": 0.99, "B762": 1.00,
    "B763": 0.97, "B764": 0.95, "B772": 0.91, "B773": 0.87, "B77L": 0.88, "B77W": 0.91,
    "B788": 0.93, "B789": 0.88, "B78X": 0.91, "BCS1": 1.13, "BCS3": 1.13, "E290": 0.77,
    "E295": 0.78, "GLF5": 0.81, "MD82": 1.24, "MD83": 1.27, "RJ1H": 1.44,
}  # fmt: skip
FUEL_FACTORS = MEASURED_FACTORS | REGIONAL_FACTORS | MODELLED_FACTORS

# Types that OpenAP lacks: one that it has, scaled to Poll and Schumann's empty mass in kg...
SCALED_TYPES = {
    "A306": ("B763", 88_600), "A310": ("B763", 79_200), "A330": ("A333", 120_000),
    "A338": ("A332", 132_000), "A339": ("A333", 133_700), "A342": ("A343", 125_200),
    "A345": ("A343", 170_400), "A346": ("A343", 176_400), "A35K": ("A359", 155_000),
    "B712": ("B734", 30_800), "B733": ("B734", 32_600), "B735": ("B734", 31_300),
    "B736": ("B737", 36_400), "B742": ("B744", 173_000), "B753": ("B752", 64_500),
    "B762": ("B763", 82_300), "B764": ("B763", 103_500), "B77L": ("B77W", 145_200),
    "B78X": ("B789", 135_500), "BCS1": ("A19N", 35_700), "BCS3": ("A19N", 39_400),
    "E135": ("E145", 11_500), "E290": ("E190", 33_000), "E295": ("E195", 35_800),
    "E75S": ("E75L", 21_800), "GLF5": ("GLF6", 21_900), "MD82": ("B734", 35_400),
    "MD83": ("B734", 36_100), "RJ1H": ("E190", 25_600),
}  # fmt: skip
# ...or, where they give none, one of similar size and age.
SUBSTITUTE_TYPES = {
    "C25A": "C550", "C525": "C550", "C56X": "C550", "CRJ2": "E145", "CRJ7": "E170", "CRJX": "CRJ9",
    "GL5T": "GLF6", "LJ45": "C550", "MD11": "B773", "PC24": "C550", "SU95": "E190",
}  # fmt: skip
