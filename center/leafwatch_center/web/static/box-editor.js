// Draws, moves and resizes labeled boxes on one image, by pointer or keyboard.
// An annotation is { label, box }, where box is [x0, y0, x1, y1] in image pixels.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const MIN_DRAG_PX = 6; // in screen pixels; a shorter movement is a tap
const HANDLE_RADIUS_PX = 14; // in screen pixels
const CORNER_INDICES = [[0, 1], [2, 1], [0, 3], [2, 3]]; // of each corner's x and y in a box

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const computeArea = ([x0, y0, x1, y1]) => (x1 - x0) * (y1 - y0);
const containsPoint = ([x0, y0, x1, y1], { x, y }) => x0 <= x && x <= x1 && y0 <= y && y <= y1;

// Returns an ascending integer interval within [0, limit], at least one pixel long.
function normalizeInterval(start, end, limit) {
  const low = clamp(Math.round(Math.min(start, end)), 0, limit - 1);
  const high = clamp(Math.round(Math.max(start, end)), low + 1, limit);
  return [low, high];
}

// If `point` is within `radius` of a corner of `box`, returns the opposite corner.
function findResizeAnchor(box, point, radius) {
  for (const [xIndex, yIndex] of CORNER_INDICES) {
    if (Math.hypot(box[xIndex] - point.x, box[yIndex] - point.y) < radius) {
      return { x: box[2 - xIndex], y: box[4 - yIndex] };
    }
  }
  return null;
}

function createSvgElement(name, attributes) {
  const element = document.createElementNS(SVG_NAMESPACE, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}

export class BoxEditor {
  annotations = [];
  selected = null;
  lastLabel = "";

  constructor(canvas, onChange) {
    this.canvas = canvas;
    this.onChange = onChange;
    canvas.addEventListener("pointerdown", (event) => this.#startDrag(event));
  }

  loadImage(url, width, height, annotations) {
    this.width = width;
    this.height = height;
    this.annotations = structuredClone(annotations);
    this.selected = null;
    this.canvas.setAttribute("viewBox", `0 0 ${width} ${height}`);
    // Replace the element, so that the previous image is never displayed with the new labels while this one loads.
    this.canvas.firstElementChild.replaceWith(createSvgElement("image", { href: url, width, height }));
    this.#renderBoxes();
  }

  addBox(box = [0.4 * this.width, 0.4 * this.height, 0.6 * this.width, 0.6 * this.height]) {
    this.selected = { label: this.lastLabel, box };
    this.annotations.push(this.selected);
    this.#setSelectedBox(box);
  }

  selectAnnotation(annotation) {
    this.selected = annotation ?? null;
    this.#renderBoxes();
  }

  // `offset` is 1 for the next box, and -1 for the previous one.
  cycleSelection(offset) {
    const index = this.selected ? this.annotations.indexOf(this.selected) + offset : Math.min(offset, 0);
    this.selectAnnotation(this.annotations.at(index % this.annotations.length));
  }

  setSelectedLabel(label) {
    this.selected.label = label;
    this.lastLabel = label;
    this.#renderBoxes();
  }

  removeSelected() {
    this.annotations = this.annotations.filter((annotation) => annotation !== this.selected);
    this.selectAnnotation(null);
  }

  nudgeSelected(dx, dy, { isResize, isFine }) {
    if (!this.selected) return;
    const stepPx = isFine ? 1 : Math.max(2, Math.round(Math.max(this.width, this.height) / 50));
    const [x0, y0, x1, y1] = this.selected.box;
    if (isResize) {
      this.#setSelectedBox([x0, y0, Math.max(x0 + 1, x1 + dx * stepPx), Math.max(y0 + 1, y1 + dy * stepPx)]);
    } else {
      this.#translateSelected(this.selected.box, dx * stepPx, dy * stepPx);
    }
  }

  #renderBoxes() {
    const elements = this.annotations.flatMap((annotation) => this.#createBoxElements(annotation));
    this.canvas.lastElementChild.replaceChildren(...elements);
    this.onChange();
  }

  #createBoxElements(annotation) {
    const [x0, y0, x1, y1] = annotation.box;
    const isSelected = annotation === this.selected;
    const fontSize = Math.max(this.width, this.height) / 24;
    const outline = createSvgElement("rect", {
      x: x0,
      y: y0,
      width: x1 - x0,
      height: y1 - y0,
      class: isSelected ? "box selected" : "box",
    });
    const caption = createSvgElement("text", {
      x: Math.min(x0, this.width - 5 * fontSize),
      y: Math.max(y0 - fontSize / 4, fontSize),
      "font-size": fontSize,
    });
    caption.textContent = annotation.label || "?";
    if (!isSelected) return [outline, caption];
    const handlePath = `M${x0},${y0}h0M${x1},${y0}h0M${x0},${y1}h0M${x1},${y1}h0`;
    return [outline, caption, createSvgElement("path", { d: handlePath, class: "handles" })];
  }

  #translateSelected([x0, y0, x1, y1], dx, dy) {
    const offsetX = Math.round(clamp(dx, -x0, this.width - x1));
    const offsetY = Math.round(clamp(dy, -y0, this.height - y1));
    this.#setSelectedBox([x0 + offsetX, y0 + offsetY, x1 + offsetX, y1 + offsetY]);
  }

  #setSelectedBox([startX, startY, endX, endY]) {
    const [x0, x1] = normalizeInterval(startX, endX, this.width);
    const [y0, y1] = normalizeInterval(startY, endY, this.height);
    this.selected.box = [x0, y0, x1, y1];
    this.#renderBoxes();
  }

  #selectSmallestBox(point) {
    const candidates = this.annotations.filter(({ box }) => containsPoint(box, point));
    candidates.sort((first, second) => computeArea(first.box) - computeArea(second.box));
    this.selectAnnotation(candidates[0]);
  }

  // A drag from a corner of the selected box resizes it, a drag from inside moves it, and any other draws a new box.
  // A tap selects a box.
  #startDrag(downEvent) {
    if (downEvent.button) return;
    const screenToImage = this.canvas.getScreenCTM().inverse();
    const getImagePoint = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(screenToImage);
    const start = getImagePoint(downEvent);
    const startBox = this.selected?.box;
    const anchor = startBox && findResizeAnchor(startBox, start, HANDLE_RADIUS_PX * screenToImage.a);
    const isMove = startBox && !anchor && containsPoint(startBox, start);
    const listeners = new AbortController();
    let isDragging = false;

    const handleMove = (event) => {
      const distancePx = Math.hypot(event.clientX - downEvent.clientX, event.clientY - downEvent.clientY);
      if (!isDragging && distancePx < MIN_DRAG_PX) return;
      if (isDragging && !this.selected) return;
      const end = getImagePoint(event);
      if (anchor) this.#setSelectedBox([anchor.x, anchor.y, end.x, end.y]);
      else if (isMove) this.#translateSelected(startBox, end.x - start.x, end.y - start.y);
      else if (isDragging) this.#setSelectedBox([start.x, start.y, end.x, end.y]);
      else this.addBox([start.x, start.y, end.x, end.y]);
      isDragging = true;
    };
    const handleRelease = () => {
      listeners.abort();
      if (!isDragging) this.#selectSmallestBox(start);
    };
    this.canvas.setPointerCapture(downEvent.pointerId);
    this.canvas.addEventListener("pointermove", handleMove, { signal: listeners.signal });
    this.canvas.addEventListener("lostpointercapture", handleRelease, { signal: listeners.signal });
  }
}
