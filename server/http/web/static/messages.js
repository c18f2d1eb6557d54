// Failures, in words for a person at the page.

const KEPT = "Your pictures stay here, and will be answered when it is back.";

// The service's own messages say what is wrong and then, after a semicolon, what a program should do about it.
// Each entry gets the first half as a sentence.
const MESSAGES = {
  unreachable: () => `The service cannot be reached. ${KEPT}`,
  silent: () => `The service is not answering. ${KEPT}`,
  stopping: () => `The service is stopping. ${KEPT}`,
  starting: () => "The service is loading its models. The first time, that can take a few minutes.",
  preparing: (fact) => `${fact} Your pictures will be answered when it is ready.`,
  overloaded: () => "The service is busy. Your pictures will be answered as soon as it has room.",
  no_key: () => "This service needs an API key. Enter it above; it is kept only while this page is open.",
  unauthorized: () => "The service does not know this API key.",
  forbidden: () => `The service does not answer at this address. Start it with --allow-host ${location.hostname}.`,
  interrupted: () => "The service failed on this picture several times.",
  deadline_exceeded: () => "The service was too busy to answer in time.",
  upload_timeout: () => "The picture took too long to send.",
  backend_failed: () => `The model has stopped working, so the service needs a restart. ${KEPT}`,
  unreadable_file: () => "This file has been moved or changed since you added it. Add it again.",
  empty_image: () => "This file is empty.",
  truncated_image: () => "The end of this file is missing. Copy or download it again.",
  corrupt_image: () => "This file is damaged. Try another copy of it.",
  upload_too_large: () => "This file is too large for the service. Save a smaller copy.",
  image_too_large: (fact) => `${fact} Save a smaller copy.`,
};

export function explain({ code, message = "" }) {
  const fact = message.replace(/; [^;]*$/, "").replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());
  const sentence = `${fact || "Something went wrong"}.`;
  return MESSAGES[code]?.(sentence) ?? sentence;
}
