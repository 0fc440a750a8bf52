// Requests to the API, and what the pages have in common.

const TOKEN = "tilewright-write-token";

class Refusal extends Error {
  constructor(status, { error, remedy }) {
    super(remedy ? `${error}\nTry: ${remedy}` : error);
    this.lacksToken = (status === 401 || status === 403) && error.includes("token");
  }
}

// A page that was opened with a password in its address may not request addresses relative to that one.
export const address = (path) => location.origin + path;

// Only XMLHttpRequest tells how far an upload has got.
function send(path, body, onProgress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", address(path));
    request.responseType = "json";
    request.setRequestHeader("Content-Type", body instanceof Blob ? "application/octet-stream" : "application/json");
    const token = sessionStorage.getItem(TOKEN);
    if (token) request.setRequestHeader("Authorization", `Bearer ${token}`);
    request.upload.onprogress = (event) => onProgress?.(event.loaded / event.total);
    request.onerror = () => reject(new Error("The service does not answer, or has cut off too large a file."));
    request.onload = () => {
      if (request.status < 300) resolve(request.response);
      else if (request.response?.error) reject(new Refusal(request.status, request.response));
      else reject(new Error(`The service answers with status ${request.status}.`));
    };
    request.send(body instanceof Blob ? body : JSON.stringify(body));
  });
}

// Whoever signed in with the read token is asked for the other one, which this tab then keeps.
export async function post(path, body, onProgress) {
  for (;;) {
    try {
      return await send(path, body, onProgress);
    } catch (error) {
      if (!error.lacksToken) throw error;
      const wasWrong = sessionStorage.getItem(TOKEN) !== null;
      sessionStorage.removeItem(TOKEN);
      const token = await askForToken(wasWrong);
      if (!token) throw error;
      sessionStorage.setItem(TOKEN, token);
    }
  }
}

function askForToken(wasWrong) {
  const dialog = document.querySelector("dialog");
  const form = dialog.querySelector("form");
  form.reset();
  dialog.querySelector(".refused").hidden = !wasWrong;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "go" && form.elements.token.value.trim());
  });
}

// Does the work of a button, and tells in the output what it says, or why it failed.
export async function act(button, output, work) {
  button.disabled = true;
  output.className = output.value = "";
  try {
    await work((text) => (output.value = text));
  } catch (error) {
    output.className = "refused";
    output.value = error.message;
  } finally {
    button.disabled = false;
  }
}

export async function get(path) {
  const response = await fetch(address(path));
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer);
  return answer;
}

export function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}
