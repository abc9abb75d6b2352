from stepfleet import App

app = App()


def numbered(chars):
    """Every window of it differs, and its characters take one to four bytes."""
    return "".join(f"{number:07}é€😀" for number in range(chars // 10 + 1))[:chars]


@app.tool
def dump(chars: int) -> str:
    """Give a long text."""
    return numbered(chars)
