// Texts that outlast a reload: in `sessionStorage` for the tab, or in `localStorage` for the browser.
// Where storage is turned off or full, they last until the page is left.

export function load(storage, name) {
  try {
    return window[storage].getItem(`tau0.${name}`);
  } catch {
    return null;
  }
}

export function store(storage, name, text) {
  try {
    window[storage].setItem(`tau0.${name}`, text);
  } catch {
    // The caller has its own copy.
  }
}
