import re


def announced_moves(warnings):
    """Returns the number of episodes that the warnings say have moved, by their old split and their new one."""
    moves = {}
    for text in texts_of(warnings, "episodes_moved"):
        source, target, *_ = re.findall(r"\b(train|dev|test)\b", text)
        moves[source, target] = int(text.split()[0])
    return moves


def texts_of(warnings, code):
    return [each.text for each in warnings if each.code == code]
