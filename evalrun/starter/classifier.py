"""A keyword classifier to start from. Replace its body with a call to your own model."""

KEYWORDS = {
    "billing": ["charge", "refund", "invoice", "price", "pay", "bill", "receipt"],
    "delivery": ["parcel", "package", "deliver", "ship", "courier", "tracking"],
    "login": ["password", "log in", "sign", "locked", "account"],
}


def classify(text: str) -> str:
    return max(KEYWORDS, key=lambda label: sum(word in text.lower() for word in KEYWORDS[label]))
