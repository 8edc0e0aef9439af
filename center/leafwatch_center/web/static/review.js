// The review editor: annotates one image at a time, by keyboard or touch.

import { BoxEditor } from "./box-editor.js";
import { refreshPage } from "./live.js";
import { requestJson, showNotice } from "./requests.js";

const POLL_INTERVAL_MS = 2000;
const MAX_SKIPPED_IDS = 400;
const KEY_ACTIONS = {
  enter: "saveReview",
  s: "skipImage",
  x: "discardImage",
  u: "showPrevious",
  n: "focusLabelInput",
  b: "addBox",
  j: "selectNextBox",
  k: "selectPreviousBox",
  delete: "removeBox",
  backspace: "removeBox",
  escape: "deselectBox",
};
const ARROW_DIRECTIONS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

const getElement = (id) => document.getElementById(id);
const { imageId: initialImageId, databaseId } = getElement("review").dataset;
const labelForm = getElement("label-form");
const boxEditor = new BoxEditor(getElement("canvas"), renderLabelButtons);
const labelsByTask = { classify: [], detect: [] }; // append-only, so that each digit key keeps its label
const visitedIds = [];
const skippedIds = [];
let queuedItems = [];
let currentItem = null;
let plantLabel = null;
let isBusy = false;

const getActiveTask = () => (boxEditor.selected ? "detect" : "classify");
const getImageUrl = (item) => `/api/pictures/${item.picture_id}?of=${databaseId}`;

function registerLabel(task, label) {
  if (label && !labelsByTask[task].includes(label)) labelsByTask[task].push(label);
}

function renderLabelButtons() {
  const selected = boxEditor.selected;
  const activeLabel = selected ? selected.label : plantLabel;
  getElement("prompt").textContent = selected ? "This box shows" : "The whole plant, apart from the boxes, is";
  const buttons = labelsByTask[getActiveTask()].map((label, index) => {
    const button = document.createElement("button");
    if (index < 9) {
      const shortcut = document.createElement("kbd");
      shortcut.textContent = index + 1;
      button.append(shortcut);
    }
    button.append(label);
    button.ariaPressed = label === activeLabel;
    button.onclick = () => applyLabel(label);
    return button;
  });
  getElement("labels").replaceChildren(...buttons);
  for (const action of ["removeBox", "deselectBox"]) {
    document.querySelector(`[data-action=${action}]`).disabled = !selected;
  }
}

function applyLabel(label) {
  registerLabel(getActiveTask(), label);
  showNotice("");
  if (boxEditor.selected) {
    boxEditor.setSelectedLabel(label);
  } else {
    plantLabel = label;
    renderLabelButtons();
  }
}

function showItem(item) {
  currentItem = item ?? null;
  getElement("editor").hidden = !item;
  getElement("empty-queue").hidden = Boolean(item);
  getElement("editor").dataset.imageId = item?.picture_id ?? "";
  if (!item) return;
  plantLabel = item.proposal.label;
  registerLabel("classify", plantLabel);
  for (const annotation of item.proposal.boxes) registerLabel("detect", annotation.label);
  boxEditor.loadImage(getImageUrl(item), item.width, item.height, item.proposal.boxes);
  const prediction = item.words ? `${item.verdict}: ${item.words}` : item.verdict;
  const reviewStatus = item.is_reviewed ? " It has been reviewed." : "";
  getElement("caption").textContent = `${item.location}. The model predicted ${prediction}.${reviewStatus}`;
  if (queuedItems.length) new Image().src = getImageUrl(queuedItems[0]); // preload the next image
}

async function showNextItem() {
  if (currentItem) visitedIds.push(currentItem.picture_id);
  queuedItems = queuedItems.filter((item) => item.picture_id !== currentItem?.picture_id);
  if (!queuedItems.length) {
    const query = new URLSearchParams(skippedIds.slice(-MAX_SKIPPED_IDS).map((id) => ["skip", id]));
    queuedItems = await requestJson(`/api/review/queue?${query}`);
  }
  showItem(queuedItems.shift());
}

async function submitReview(review) {
  await requestJson(`/api/review/${currentItem.picture_id}`, "PUT", review);
  await showNextItem();
  refreshPage();
}

const actions = {
  saveReview() {
    const unlabeled = boxEditor.annotations.find((annotation) => !annotation.label);
    if (plantLabel && !unlabeled) return submitReview({ label: plantLabel, boxes: boxEditor.annotations });
    boxEditor.selectAnnotation(unlabeled);
    throw new Error(unlabeled ? "Give this box a label first." : "Choose the whole plant's label first.");
  },
  discardImage: () => submitReview({ label: null }),
  skipImage() {
    skippedIds.push(currentItem.picture_id);
    return showNextItem();
  },
  async showPrevious() {
    if (!visitedIds.length) return;
    const previousItem = await requestJson(`/api/review/${visitedIds.pop()}`);
    if (currentItem) queuedItems.unshift(currentItem);
    showItem(previousItem);
  },
  focusLabelInput: () => labelForm.elements.label.focus(),
  addBox: () => boxEditor.addBox(),
  selectNextBox: () => boxEditor.cycleSelection(1),
  selectPreviousBox: () => boxEditor.cycleSelection(-1),
  removeBox: () => boxEditor.removeSelected(),
  deselectBox: () => boxEditor.selectAnnotation(null),
};

// Input is ignored while an action runs, or it would apply to an image that the user has not seen yet.
async function runAction(action) {
  if (isBusy) return;
  isBusy = true;
  try {
    await action();
    showNotice("");
  } catch (error) {
    showNotice(error.message);
  } finally {
    isBusy = false;
  }
}

// Returns whether the key is a shortcut.
function handleShortcut(key, event) {
  if (key in ARROW_DIRECTIONS && boxEditor.selected) {
    boxEditor.nudgeSelected(...ARROW_DIRECTIONS[key], { isResize: event.shiftKey, isFine: event.altKey });
    return true;
  }
  if (event.altKey) return false;
  const label = /^[1-9]$/.test(key) && labelsByTask[getActiveTask()][key - 1];
  if (label) {
    applyLabel(label);
    return true;
  }
  if (!(key in KEY_ACTIONS)) return false;
  if (!event.repeat) runAction(actions[KEY_ACTIONS[key]]);
  return true;
}

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.target.matches("input")) {
    if (key === "escape") event.target.blur();
    return;
  }
  const activatesControl = key === "enter" && event.target.matches("a, button");
  if (event.ctrlKey || event.metaKey || activatesControl || isBusy) return;
  if (!currentItem && key !== "u") return;
  if (handleShortcut(key, event)) event.preventDefault();
});

getElement("editor").addEventListener("click", ({ target, detail: clickCount }) => {
  const button = target.closest("button");
  if (clickCount) button?.blur(); // so that Enter after a click saves, and does not activate the button again
  if (button?.dataset.action) runAction(actions[button.dataset.action]);
});

labelForm.addEventListener("submit", (event) => {
  event.preventDefault();
  const label = labelForm.elements.label.value.trim().toLowerCase().replace(/\s+/g, " ");
  if (label) applyLabel(label);
  labelForm.reset();
  document.activeElement.blur();
});

await runAction(async () => {
  const progress = await requestJson("/api/review/progress");
  for (const { task, label } of progress.labels) registerLabel(task, label);
  if (Number(initialImageId)) showItem(await requestJson(`/api/review/${initialImageId}`));
  else await showNextItem();
});

// While the queue is empty, poll for new images. `live.js` reports connection errors.
setInterval(() => {
  if (!currentItem && !document.hidden && !isBusy) showNextItem().catch(() => {});
}, POLL_INTERVAL_MS);
