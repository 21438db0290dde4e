//! The attribute `#[tine::main]`. Applications use it through the `tine` crate.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Error, ItemFn, parse_macro_input};

/// Runs an async `main` in each worker, in place of `#[tokio::main]`.
///
/// The function may take one parameter, the `AsyncWorker`. It ends with `tine::serve(app).await`, and may clean up
/// after that. This is short for `tine::Server::main(function).run()`.
#[proc_macro_attribute]
pub fn main(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let mut function = parse_macro_input!(item as ItemFn);
    let signature = &function.sig;
    let mistake = if !arguments.is_empty() {
        Some("#[tine::main] takes no arguments: the setting `loops` gives the number of threads")
    } else if signature.asyncness.is_none() {
        Some("#[tine::main] is for an `async fn`")
    } else if signature.inputs.len() > 1 {
        Some("`main` may take one parameter, a `tine::tower::AsyncWorker`")
    } else {
        None
    };
    if let Some(mistake) = mistake {
        return Error::new_spanned(signature, mistake).into_compile_error().into();
    }
    let name = signature.ident.clone();
    let body = if signature.inputs.is_empty() { quote!(|_| #name()) } else { quote!(#name) };
    let attributes = std::mem::take(&mut function.attrs);
    let visibility = std::mem::replace(&mut function.vis, syn::Visibility::Inherited);
    quote! {
        #(#attributes)*
        #visibility fn #name() -> ::tine::Exit {
            #function
            ::tine::Server::main(#body).run()
        }
    }
    .into()
}
