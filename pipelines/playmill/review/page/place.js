// Keeps the user's place while a view is drawn again, or left and come back to: the scroll, "Show more" and the focus.

const shownItems = () => [...byId("view").querySelectorAll("tbody tr, article")];
const pagedLists = () => [...byId("view").querySelectorAll(".paged")];
const canTakeFocus = (each) => !each.disabled && each.checkVisibility();

// Elements that look alike stand in for one another, as each card's Dismiss does. Counts in their text may change.
function lookOf(each) {
  return each.matches("main, article, .panel") ? each.tagName : `${each.tagName} ${each.ariaLabel ?? each.textContent.replace(/[\d,]+/g, "")}`;
}

function lookalikes(look) {
  return [...document.querySelectorAll("a, button, input, select, summary, article, .panel")].filter((each) => lookOf(each) === look);
}

function placeNow() {
  const items = shownItems(), item = items.findIndex((each) => each.getBoundingClientRect().bottom > 0);
  const focused = document.activeElement, look = focused !== document.body && lookOf(focused);
  return {
    scroll: scrollY,
    item,
    top: items[item]?.getBoundingClientRect().top,
    lengths: pagedLists().map((each) => each.childElementCount),
    focus: look && { focused, look, number: lookalikes(look).indexOf(focused), caret: focused.selectionStart, around: focused.closest(".panel") },
  };
}

// Pictures come late and change the heights above, so it goes by the topmost item in sight and not by pixels.
function returnTo({ scroll, item, top, lengths, focus }) {
  pagedLists().forEach((each, at) => each.showUpTo(lengths[at] ?? 0));
  const topmost = scroll > 0 && shownItems()[item];
  scrollTo(0, topmost ? scrollY + topmost.getBoundingClientRect().top - top : scroll);
  if (focus) focusAgain(focus);
}

// A control that has gone hands the focus to the one in its place, such as the next card's, or else to what held it.
function focusAgain({ focused, look, number, caret, around }) {
  if (focused.isConnected && canTakeFocus(focused)) return focused.focus({ preventScroll: true });
  const alike = lookalikes(look), heir = number >= 0 && alike[Math.min(number, alike.length - 1)];
  if (!heir || !canTakeFocus(heir)) return focusOn(around?.isConnected ? around : byId("view"));
  focusOn(heir);
  if (caret != null) heir.setSelectionRange?.(caret, caret);
}

// A card or panel takes the focus too. The page's keys then work, and Tab goes on from there.
function focusOn(target) {
  if (target.tabIndex < 0) target.tabIndex = -1;
  target.focus({ preventScroll: true });
}

function releaseFocus() {
  focusOn(document.activeElement.closest("article, .panel") ?? byId("view"));
}

function keepingPlace(draw) {
  const place = placeNow();
  draw();
  returnTo(place);
}
