// The files of a drop or a paste, with the images in any folders among them.

const IMAGE_NAME = /\.(jpe?g|jpe|jfif|mpo|png|webp|avif|hei[cf]|hif|gif|bmp|tiff?)$/i;

export async function filesOf({ items }) {
  // The items can be read only during the event, so this awaits nothing until it has them all.
  const found = [...items].map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? imagesIn(entry) : (item.getAsFile() ?? []);
  });
  return (await Promise.all(found)).flat();
}

async function imagesIn(folder) {
  const reader = folder.createReader();
  const entries = [];
  for (let some; (some = await new Promise((...settle) => reader.readEntries(...settle))).length; ) entries.push(...some);
  const found = entries
    .filter(({ name, isDirectory }) => !name.startsWith(".") && (isDirectory || IMAGE_NAME.test(name)))
    .sort((one, other) => one.name.localeCompare(other.name, undefined, { numeric: true }))
    .map((entry) => (entry.isDirectory ? imagesIn(entry) : new Promise((...settle) => entry.file(...settle))));
  return (await Promise.all(found)).flat();
}
