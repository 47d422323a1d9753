const url = new URL("../openapi.json", document.currentScript.src).href;
SwaggerUIBundle({ url, dom_id: "#routes", validatorUrl: null, deepLinking: true });
