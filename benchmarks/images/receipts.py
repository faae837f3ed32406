"""Draws receipts for examples/receipt.json, each from a seed, with the values that are printed on it."""

from datetime import date, timedelta
from random import Random
from typing import Any

from benchmarks.images.paper import RULE, Line, photograph, print_page

OWNERS = ["Maple", "Harbor", "Golden Gate", "Blue Door", "Northside", "Juniper", "Old Mill"]
OWNERS += ["Rossi", "Lakeview", "Kestrel", "Tanaka", "Redwood"]
TRADES = ["Market", "Cafe", "Bakery", "Pharmacy", "Hardware", "Grocery", "Diner", "Books", "Deli", "Garden Center"]
STREETS = ["Oak Street", "Main St", "Station Road", "Park Avenue", "Mill Lane", "King Street"]
NAMES = ["Anna", "Marco", "Priya", "Tom", "Lucia", "Omar", "Grace", "Kenji", "Sofia", "Daniel", "Ingrid", "Femi"]
GOODS = ["Coffee", "Bread", "Milk 1L", "Apples", "Notebook", "Batteries", "Green tea"]
GOODS += ["Sandwich", "Soap", "Olive oil", "Eggs", "Tape", "Rice 2kg"]


def draw_receipt(seed: int) -> tuple[bytes, dict[str, Any]]:
    """Returns a JPEG file and its document. Each field but the merchant and the total is absent from some."""
    random = Random(seed)
    truth = dict.fromkeys(["merchant", "date", "receipt_number", "cashier", "subtotal", "tax", "total", "payment"])
    truth["merchant"] = f"{random.choice(OWNERS)} {random.choice(TRADES)}"
    details, amounts = _details(random, truth), _amounts(random, truth)
    lines: list[Line] = [f"{random.randint(1, 400)} {random.choice(STREETS)}"] * (random.random() < 0.7)
    lines += [f"Tel 555-{random.randint(1000, 9999)}"] * (random.random() < 0.3)
    lines += [*details, RULE, *amounts] if random.random() < 0.7 else [RULE, *amounts, RULE, *details]
    lines += [random.choice(["Thank you!", "Please come again", "Have a nice day"])] * (random.random() < 0.6)
    if random.random() < 0.35:
        lines = [line.upper() if isinstance(line, str) else (line[0].upper(), line[1].upper()) for line in lines]
        truth |= {name: truth[name].upper() for name in ("merchant", "cashier") if truth[name]}
    return photograph(random, print_page(random, truth["merchant"], lines, random.randint(24, 36))), truth


def _details(random: Random, truth: dict[str, Any]) -> list[Line]:
    pairs = []
    if random.random() < 0.85:
        day = date(2023, 1, 1) + timedelta(random.randrange(1400))
        forms = ["%Y-%m-%d", "%d %b %Y", "%b %d, %Y", *["%m/%d/%Y", "%d/%m/%Y"] * (day.day > 12)]
        clock = f" {random.randint(7, 21):02}:{random.randrange(60):02}" * (random.random() < 0.5)
        truth["date"] = day.isoformat()
        pairs.append((random.choice(["Date:", "Date", ""]), day.strftime(random.choice(forms)) + clock))
    if random.random() < 0.75:
        truth["receipt_number"] = random.choice(["", "", "R-", "INV-", "A"]) + str(random.randint(1000, 999999))
        label = random.choice(["Receipt No:", "Receipt #", "Order #", "Invoice:", "Check"])
        pairs.append((label, truth["receipt_number"]))
    if random.random() < 0.6:
        truth["cashier"] = random.choice(NAMES)
        pairs.append((random.choice(["Cashier:", "Server:", "Served by"]), truth["cashier"]))
    random.shuffle(pairs)
    style = random.randrange(3)
    return [(pair, (" ".join(pair).strip(), ""), " ".join(pair).strip())[style] for pair in pairs]


def _amounts(random: Random, truth: dict[str, Any]) -> list[Line]:
    sign = random.choice(["", "$"])

    def line(label: str, cents: int) -> Line:
        return label, f"{sign}{cents / 100:.2f}"

    prices = {name: random.randint(80, 2500) for name in random.sample(GOODS, random.randint(1, 6))}
    count = random.choice(["", "", "1 x "])
    lines, total = [*(line(count + name, cents) for name, cents in prices.items()), RULE], sum(prices.values())
    if random.random() < 0.7:
        truth["subtotal"] = total / 100
        lines.append(line(random.choice(["Subtotal", "Sub total", "Subtotal:"]), total))
    if random.random() < 0.7:
        rate = random.choice([5, 7, 8, 10, 20])
        tax = round(total * rate / 100)
        truth["tax"], total = tax / 100, total + tax
        lines.append(line(random.choice(["Tax", "Sales tax", f"Tax {rate}%", f"VAT {rate}%"]), tax))
    truth["total"] = total / 100
    lines.append(line(random.choice(["Total", "TOTAL", "Total:", "Amount due", "Grand total"]), total))
    truth["payment"] = random.choice(["cash", "cash", "card", "card", "card", "voucher", None, None])
    if truth["payment"] == "cash":
        given = -(-total // 1000) * 1000
        lines += [line("Cash", given), line("Change", given - total)]
    elif truth["payment"] == "card":
        lines.append(random.choice([line("Card", total), ("Credit card", f"****{random.randint(1000, 9999)}")]))
    elif truth["payment"]:
        lines.append(("Paid by voucher", ""))
    return lines
