// A browser keeps a link's anchor through a redirect, but only if the form's address has it.
document.querySelector("form.sign-in").action += location.hash;
