// Instance masks, from COCO's compressed run-length encoding onto a canvas.

const LONGEST = 1200; // of the canvas, so that a 12 MP photo's masks take no more than a screen's

// Lengths of alternate runs, outside first, down each column in turn.
// A length is written five bits a character, lowest first, and from the fourth on as a change from two before.
function runLengths(counts) {
  const runs = [];
  let value = 0, weight = 1;
  for (const character of counts) {
    const bits = character.charCodeAt(0) - 48;
    value += (bits & 31) * weight;
    weight *= 32;
    if (bits & 32) continue;
    if (bits & 16) value -= weight;
    runs.push(value + (runs.length > 2 ? runs.at(-2) : 0));
    value = 0;
    weight = 1;
  }
  return runs;
}

export function drawMasks(canvas, { width, height }, entries, colourOf) {
  const masked = entries.filter(({ mask }) => mask);
  const zoom = masked.length ? Math.min(1, LONGEST / Math.max(width, height)) : 0;
  canvas.width = Math.ceil(width * zoom);
  canvas.height = Math.ceil(height * zoom);
  const [across, down] = [canvas.width / width, canvas.height / height];
  const context = canvas.getContext("2d");
  context.globalAlpha = 0.45;
  for (const found of masked.reverse()) {
    context.fillStyle = colourOf(found);
    let start = 0;
    runLengths(found.mask.counts).forEach((length, number) => {
      const end = start + length;
      for (let column = Math.floor(start / height); number % 2 && column * height < end; column++) {
        const x = Math.floor(column * across);
        if (Math.floor((x + 0.5) / across) !== column) continue; // each pixel of the canvas shows one column
        const [top, bottom] = [Math.max(start - column * height, 0), Math.min(end - column * height, height)];
        context.fillRect(x, top * down, 1, (bottom - top) * down);
      }
      start = end;
    });
  }
}
