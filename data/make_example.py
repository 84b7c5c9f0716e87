"""Writes the synthetic catalog in data/example: invented brands, drawn photos, four markets.

usage: python data/make_example.py    (needs pillow)
"""

import csv
import random
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

FOLDER = Path(__file__).parent / "example"
PRODUCTS, SIDE, OVERSAMPLING = 170, 64, 3

# A market's currency against the euro, and its decimal mark. Word lists follow this order.
MARKETS = {"gb": (0.86, "."), "de": (1.0, ","), "cz": (25.0, ","), "gr": (1.0, ",")}
BRANDS = ["Norvaleo", "Kestrilo", "Maravund", "Tillowick", "Ozelmar", "Brinnova"]
SIZE = ["size", "Größe", "velikost", "μέγεθος"]
MADE_OF = ["Material", "Material", "Materiál", "Υλικό"]
GARMENTS = [
    (["T-shirt", "T-Shirt", "tričko", "μπλούζα"], 1, 20),
    (["jacket", "Jacke", "bunda", "μπουφάν"], 1, 90),
    (["trousers", "Hose", "kalhoty", "παντελόνι"], 2, 50),
    (["skirt", "Rock", "sukně", "φούστα"], 2, 35),
    (["dress", "Kleid", "šaty", "φόρεμα"], 11, 60),
]
# The right half of each garment's outline, from the top down, in a unit square about x = 0.
OUTLINES = [
    [(0.1, 0.2), (0.42, 0.3), (0.36, 0.46), (0.23, 0.41), (0.23, 0.82)],
    [(0.1, 0.12), (0.33, 0.2), (0.44, 0.78), (0.33, 0.8), (0.25, 0.42), (0.25, 0.86)],
    [(0.2, 0.1), (0.27, 0.9), (0.07, 0.9), (0.0, 0.4)],
    [(0.16, 0.25), (0.36, 0.78)],
    [(0.08, 0.1), (0.17, 0.14), (0.11, 0.4), (0.33, 0.92)],
]
COLOURS = [
    (["red", "rot", "červená", "κόκκινο"], (196, 48, 52)),
    (["blue", "blau", "modrá", "μπλε"], (44, 88, 176)),
    (["green", "grün", "zelená", "πράσινο"], (52, 136, 84)),
    (["black", "schwarz", "černá", "μαύρο"], (36, 36, 40)),
    (["yellow", "gelb", "žlutá", "κίτρινο"], (226, 180, 44)),
]
PATTERNS = [
    ["plain", "einfarbig", "jednobarevná", "μονόχρωμο"],
    ["striped", "gestreift", "pruhovaná", "ριγέ"],
    ["dotted", "gepunktet", "puntíkovaná", "πουά"],
]
MATERIALS = [
    ["cotton", "Baumwolle", "bavlna", "βαμβάκι"],
    ["wool", "Wolle", "vlna", "μαλλί"],
    ["linen", "Leinen", "len", "λινό"],
]


@dataclass(frozen=True)
class Product:
    brand: str
    garment: int
    colour: int
    pattern: int
    material: int


def photo(product: Product, rng: random.Random) -> Image.Image:
    side = SIDE * OVERSAMPLING
    light, scale, shift = rng.uniform(0.85, 1.1), rng.uniform(0.88, 1.02), rng.uniform(-0.04, 0.04)
    cloth = Image.new("RGB", (side, side), tuple(int(value * light) for value in COLOURS[product.colour][1]))
    draw = ImageDraw.Draw(cloth)
    for y in range(0, side, 24):
        if product.pattern == 1:
            draw.rectangle((0, y, side, y + 7), fill="white")
        for x in range(0, side if product.pattern == 2 else 0, 24):
            draw.ellipse((x, y, x + 9, y + 9), fill="white")
    right = OUTLINES[product.garment]
    outline = right + [(-x, y) for x, y in reversed(right)]
    mask = Image.new("L", (side, side))
    ImageDraw.Draw(mask).polygon([((0.5 + shift + x * scale) * side, y * scale * side) for x, y in outline], fill=255)
    grey = rng.randrange(205, 240)
    return Image.composite(cloth, Image.new("RGB", (side, side), (grey, grey, grey)), mask).reduce(OVERSAMPLING)


def listing(product: Product, euros: float, rng: random.Random) -> list[str]:
    """Sellers leave things out, so some listings of different products read the same."""
    language, (market, (rate, mark)) = rng.choice(list(enumerate(MARKETS.items())))
    garment, department, _ = GARMENTS[product.garment]
    details = [COLOURS[product.colour][0][language], PATTERNS[product.pattern][language]]
    words = [product.brand, garment[language], *(word for word in details if rng.random() < 0.7)]
    title = f"{' '.join(words)}, {SIZE[language]} {rng.choice(['S', 'M', 'L', 'XL'])}"
    description = f"{MADE_OF[language]}: {MATERIALS[product.material][language]}." if rng.random() < 0.8 else ""
    price = f"{euros * rate * rng.uniform(0.9, 1.1):.2f}".replace(".", mark)
    colours = f"{230 + product.colour}" + (",239" if product.pattern else "")
    return [title, description, price, market, colours, f"['{department}']"]


def main() -> None:
    rng = random.Random(7)
    products: dict[Product, float] = {}
    while len(products) < PRODUCTS:
        choices = [rng.randrange(len(options)) for options in (GARMENTS, COLOURS, PATTERNS, MATERIALS)]
        product = Product(rng.choice(BRANDS), *choices)
        products[product] = GARMENTS[product.garment][2] * rng.uniform(0.6, 1.8)
    labels = [label for label in range(PRODUCTS) for _ in range(rng.randint(1, 5))]
    rng.shuffle(labels)
    (FOLDER / "images").mkdir(parents=True, exist_ok=True)
    with open(FOLDER / "items.csv", "w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(
            ["itemId", "title", "description", "price", "geo", "colorTagIdsString", "departmentIds", "label"]
        )
        for item, label in enumerate(labels, 1001):
            product, euros = list(products.items())[label]
            table.writerow([item, *listing(product, euros, rng), label])
            if rng.random() < 0.9:
                photo(product, rng).save(FOLDER / "images" / f"{item}.jpg", quality=80, optimize=True)


if __name__ == "__main__":
    main()
